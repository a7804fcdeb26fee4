name: toolbox
version: 1.0.0
description: Methods for the tests.
context_token_fields: [tenant]
methods:
  - name: echo
    description: Gives its params back.
    idempotent: true
    input_schema: {type: object}
    output_schema: {type: object}
  - name: add
    description: Adds two whole numbers.
    idempotent: true
    input_schema:
      type: object
      required: [a, b]
      additionalProperties: false
      properties: {a: {type: integer}, b: {type: integer}}
    output_schema:
      type: object
      required: [sum]
      properties: {sum: {type: integer}}
  - name: sleep
    description: Waits, and counts whether it started, finished or was cancelled.
    input_schema:
      type: object
      required: [ms]
      properties: {ms: {type: number}, tag: {type: string}}
    output_schema: {type: object, properties: {slept: {type: number}}}
  - name: fail
    description: Answers with the given error code, or crashes if there is none.
    input_schema:
      type: object
      properties: {code: {type: integer}, message: {type: string}}
    output_schema: {}
  - name: total
    description: Gives `result`, whether or not it fits the output schema.
    input_schema: {type: object, required: [result], properties: {result: {}}}
    output_schema: {type: object, required: [total], properties: {total: {type: number}}}
  - name: inspect
    description: Shows the verified claims, the counts of `sleep`, and the process.
    idempotent: true
    input_schema: {type: object}
    output_schema: {type: object}
