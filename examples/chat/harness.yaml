plugins:
  - name: weather-forecast
    path: ../weather
