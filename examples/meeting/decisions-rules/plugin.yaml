name: decision_rules_v1
version: 1.0.0
description: Finds a meeting's decisions and actions by their wording, in English and Chinese.
idempotent: true
required_output_format: decision_points_json
data_retention_policy: 24h # so that the gateway may store the run; the plugin keeps nothing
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
examples:
  - input:
      transcript:
        - {start: 0, speaker: Speaker 1, text: We decided to ship on Monday.}
        - {start: 3, speaker: Speaker 2, text: 我来写测试报告。}
