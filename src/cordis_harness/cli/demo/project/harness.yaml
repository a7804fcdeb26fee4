server: {port: "${DEMO_PORT:-8080}"}
plugins:
  - name: weather-forecast
    path: weather
    timeout_ms: 2000
    retry_count: 1
    fallback: [{cache: {max_age_s: 600}}]
  - name: packing-advise
    path: packing
    methods:
      packing.order: {tool_name: order, approval: $.params.price > 100}
      packing.track: {tool_name: track}
pipelines: [trip.yaml, shop.yaml]
