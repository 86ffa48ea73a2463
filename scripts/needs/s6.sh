# The process supervisor of many stock images.
need "s6" 'has s6-svscan' s6 s6
