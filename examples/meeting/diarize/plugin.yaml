name: speaker_diarization_v1
version: 1.0.0
description: Says who spoke each segment, by grouping the voices that sound alike.
idempotent: true
data_retention_policy: 24h # so that the gateway may store the run; the plugin keeps nothing
input_schema:
  type: object
  required: [segments]
  additionalProperties: false
  properties:
    segments:
      type: array
      maxItems: 50000
      items:
        type: object
        required: [start, end, text]
        properties:
          start: {type: number, minimum: 0, maximum: 1000000}
          end: {type: number, minimum: 0, maximum: 1000000}
          text: {type: string, maxLength: 10000}
          voice:
            type: [object, "null"]
            required: [seconds, vector]
            properties:
              seconds: {type: number, minimum: 0.01, maximum: 3600}
              vector:
                type: array
                minItems: 20
                maxItems: 20
                items: {type: number, minimum: -10000, maximum: 10000}
    max_speakers: {type: integer, minimum: 1, maximum: 200}
    meeting_participants:
      description: Names that a speaker may give in "I am ...". They do not set the number of speakers.
      type: array
      maxItems: 200
      items: {type: string, maxLength: 100}
output_schema:
  type: object
  required: [speakers, enhanced_segments]
  properties:
    speakers: {type: array, items: {type: string}}
    enhanced_segments:
      type: array
      items:
        type: object
        required: [start, end, speaker, text]
        properties:
          start: {type: number}
          end: {type: number}
          speaker: {type: string}
          text: {type: string}
examples:
  - input:
      segments: [{start: 0, end: 1.5, text: "Hello, I am Mei."}]
      meeting_participants: [Mei, Omar]
