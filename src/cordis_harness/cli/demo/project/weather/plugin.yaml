name: weather.forecast
version: 1.0.0
description: Made-up weather for any city. The stations of Atlantis and Limbo are faulty.
idempotent: true
input_schema:
  type: object
  required: [city]
  additionalProperties: false
  properties:
    city: {type: string, minLength: 1, maxLength: 50}
    unit: {type: string, enum: [celsius, fahrenheit]}
output_schema:
  type: object
  required: [temperature, condition]
  properties:
    temperature: {type: number}
    condition: {type: string, enum: [sunny, cloudy, rainy]}
circuit_breaker: {key: "weather.{city}", failure_threshold: 3, timeout_ms: 20000}
examples:
  - input: {city: Hangzhou}
