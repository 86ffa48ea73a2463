# The receivers and the browser that the operator's tools are tested against.
has_alertmanager() { has prometheus-alertmanager || has alertmanager; }
has_chromium() { has chromium || has chromium-browser || has google-chrome; }
need "Alertmanager" has_alertmanager prometheus-alertmanager alertmanager
need "Prometheus, with promtool" 'has promtool && has prometheus' prometheus prometheus
need "Chromium" has_chromium "chromium fonts-dejavu-core" chromium
