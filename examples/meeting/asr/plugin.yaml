name: asr_zh_v3
version: 1.0.0
description: Transcribes a recording with Whisper, in Chinese, English or another of its languages.
idempotent: true
timeout_ms: 43200000
retry_count: 0
resource_requirements: {cpu_cores: 1, mem_mb: 3500}
data_retention_policy: 24h # so that the gateway may store the run; the plugin keeps nothing
input_schema:
  type: object
  required: [audio_blob]
  additionalProperties: false
  properties:
    audio_blob:
      description: A wav, mp3, m4a, flac, ogg, mp4 or webm file of up to 4 hours.
      type: string
      contentEncoding: base64
      writeOnly: true
    language:
      description: Left out, it is detected for each half minute.
      enum: [en, zh, de, es, fr, it, ja, ko, pt, ru]
      x-suggestion: use en, zh, de, es, fr, it, ja, ko, pt or ru, or leave it out for any other
output_schema:
  type: object
  required: [segments]
  properties:
    segments:
      description: One for each stretch of speech between pauses. Times are in seconds.
      type: array
      items:
        type: object
        required: [start, end, text, voice]
        properties:
          start: {type: number, minimum: 0}
          end: {type: number, minimum: 0}
          text: {type: string, minLength: 1}
          voice:
            description: How it sounds, for telling speakers apart. Null if too little is voiced.
            type: [object, "null"]
examples:
  - description: A wav file of four silent samples.
    input: {audio_blob: UklGRiwAAABXQVZFZm10IBAAAAABAAEAgD4AAAB9AAACABAAZGF0YQgAAAAAAAAAAAAAAA==}
