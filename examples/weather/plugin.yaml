name: weather.forecast
version: 1.0.0
description: The forecast for a city, from a small table of sample data.
idempotent: true
input_schema:
  type: object
  required: [city]
  additionalProperties: false
  properties:
    city: {type: string, minLength: 1, maxLength: 50}
    unit: {type: string, enum: [celsius, fahrenheit], default: celsius}
output_schema:
  type: object
  required: [temperature, condition, timestamp]
  properties:
    temperature: {type: number}
    condition: {type: string, enum: [sunny, cloudy, rainy]}
    timestamp: {type: string, format: date-time}
circuit_breaker: {key: "weather.forecast.{city}"}
examples:
  - input: {city: Shanghai}
