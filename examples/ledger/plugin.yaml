name: ledger
version: 1.0.0
description: Writes the audit log's checkpoints to an Ethereum chain.
methods:
  - name: ledger.anchor
    description: For the gateway alone. Stores one checkpoint, and waits until it is mined.
    timeout_ms: 120000
    input_schema:
      type: object
      required: [chain, seq, hash, signature]
      properties:
        chain: {type: string}
        seq: {type: integer}
        hash: {type: string, pattern: "^[0-9a-f]{64}$"}
        signature: {type: string}
    output_schema:
      type: object
      required: [transaction, block]
      properties: {transaction: {type: string}, block: {type: integer}}
