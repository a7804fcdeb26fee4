name: decision_point_extractor_v2
version: 1.0.0
description: Finds a meeting's decisions and actions with an OpenAI-compatible model.
idempotent: true
required_output_format: decision_points_json
timeout_ms: 1800000
input_schema:
  type: object
  required: [transcript]
  additionalProperties: false
  properties:
    transcript:
      type: array
      maxItems: 50000
      items:
        type: object
        required: [start, speaker, text]
        properties:
          start: {type: number, minimum: 0, maximum: 1000000}
          end: {type: number, minimum: 0, maximum: 1000000}
          speaker: {type: string, maxLength: 100}
          text: {type: string, maxLength: 10000}
output_schema:
  type: object
  required: [decision_points]
  properties:
    decision_points:
      type: array
      items:
        type: object
        required: [kind, text, speaker, start]
        properties:
          kind: {enum: [decision, action]}
          text: {type: string, minLength: 1}
          speaker: {type: string}
          start: {type: number}
          owner: {type: [string, "null"]}
examples:
  - input: {transcript: []}
