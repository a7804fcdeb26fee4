description: What to pack for a trip between two cities.
input_schema:
  type: object
  required: [origin, destination]
  properties: {origin: {type: string}, destination: {type: string}}
nodes:
  - id: here
    capability: weather.forecast
    input_mapping: {city: $.origin}
  - id: there
    capability: weather.forecast
    input_mapping: {city: $.destination}
  - id: pack
    capability: packing.advise
    input_mapping: {forecasts: [$.here.output, $.there.output]}
output: {weather: $.there.output, pack: $.pack.output}
