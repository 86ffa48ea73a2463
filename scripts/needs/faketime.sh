# For the drill in which the wall clock steps.
has_faketime() { [[ $(find /usr/lib* -maxdepth 3 -name libfaketimeMT.so.1 -print -quit) ]]; }
need "libfaketime" has_faketime libfaketime libfaketime
