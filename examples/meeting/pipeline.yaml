pipeline_id: meeting_summary_v1
description: Turns a meeting's recording into a transcript with speakers, decisions and to-dos.
timeout_ms: 46800000 # 13 hours: four hours of speech on one slow core
input_schema:
  type: object
  required: [raw_audio]
  additionalProperties: false
  properties:
    raw_audio: {type: string, contentEncoding: base64, writeOnly: true}
    language: {type: string, description: "A code such as en or zh. Left out, it is detected."}
    max_speakers: {type: integer, minimum: 1, maximum: 200}

nodes:
  - id: asr
    capability: asr_zh_v3
    input_mapping:
      audio_blob: $.raw_audio
      language: $.language

  - id: diarize
    capability: speaker_diarization_v1
    condition: $.asr.output.segments.size() > 0
    input_mapping:
      segments: $.asr.output.segments
      max_speakers: $.max_speakers
      meeting_participants: $.context.meeting_participants

  - id: extract_decisions
    capability: decision_point_extractor_v2
    input_mapping: {transcript: $.diarize.output.enhanced_segments}

  - id: classify_todos
    capability: todo_classifier_v1
    input_mapping: {decision_points: $.extract_decisions.output.decision_points}
    fallback_strategy: return_empty_list
