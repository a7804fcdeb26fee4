name: todo_classifier_v1
version: 1.0.0
description: Gives each action of a meeting a category, priority, owner and due date, in English and Chinese.
idempotent: true
data_retention_policy: 24h # so that the gateway may store the run; the plugin keeps nothing
audit_log_schema: [trace_id, user_id_hash, action_type]
input_schema:
  type: object
  required: [decision_points]
  additionalProperties: false
  properties:
    decision_points:
      type: array
      maxItems: 50000
      items:
        type: object
        required: [kind, text, speaker, start]
        properties:
          kind: {enum: [decision, action]}
          text: {type: string, maxLength: 20000}
          speaker: {type: string}
          start: {type: number, minimum: 0, maximum: 1000000}
          owner: {type: [string, "null"]}
output_schema:
  type: array
  items:
    type: object
    required: [text, category, priority, owner, due, start]
    properties:
      text: {type: string}
      category: {enum: [finance, legal, documentation, engineering, communication, other]}
      priority: {enum: [high, normal]}
      owner: {type: [string, "null"]}
      due: {type: [string, "null"], description: As it was spoken.}
      start: {type: number}
examples:
  - input:
      decision_points:
        - {kind: action, text: I will fix the server by Friday., speaker: Speaker 1, start: 12}
