name: kb-search
version: 1.0.0
description: Searches and reads a folder of documents, in English and Chinese.
idempotent: true
methods:
  - name: kb.search
    description: The passages that best match some words or a question, best first.
    input_schema:
      type: object
      required: [query]
      additionalProperties: false
      properties:
        query: {type: string, minLength: 1, maxLength: 500, description: Plain words; there are no operators.}
        limit: {type: integer, minimum: 1, maximum: 50, default: 5}
    output_schema:
      type: object
      required: [hits, unreadable_documents]
      properties:
        hits:
          type: array
          items:
            type: object
            required: [document_id, line, heading, text]
            properties:
              document_id: {type: string}
              line: {type: integer, minimum: 1}
              heading: {type: string}
              text: {type: string}
        unreadable_documents:
          type: integer
          description: How many could not be searched; kb.list says why.
    examples:
      - input: {query: How do I claim expenses?}
      - input: {query: 年假有几天, limit: 1}

  - name: kb.read
    description: A document's text, 20,000 characters at a time.
    circuit_breaker: {key: "kb.read.{document_id}", failure_threshold: 3}
    input_schema:
      type: object
      required: [document_id]
      additionalProperties: false
      properties:
        document_id: {type: string, minLength: 1, maxLength: 4096, description: From kb.search or kb.list.}
        offset: {type: integer, minimum: 0, maximum: 10000000, description: The last page's next_offset.}
    output_schema:
      type: object
      required: [text, next_offset]
      properties:
        text: {type: string}
        next_offset: {type: [integer, "null"]}
    examples:
      - input: {document_id: handbook/expenses.md}

  - name: kb.list
    description: The documents in order of id, 500 at a time, with the reason if one cannot be read.
    input_schema:
      type: object
      additionalProperties: false
      properties:
        after: {type: string, maxLength: 4096, description: The last page's next_after.}
    output_schema:
      type: object
      required: [documents, next_after]
      properties:
        documents:
          type: array
          items:
            type: object
            required: [document_id, problem]
            properties:
              document_id: {type: string}
              problem: {type: [string, "null"]}
        next_after: {type: [string, "null"]}
    examples:
      - input: {}
