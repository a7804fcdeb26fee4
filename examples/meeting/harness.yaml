server:
  port: ${MEETING_PORT:-8080}
data_dir: ${MEETING_DATA_DIR:-.cordis}

plugins:
  - name: asr_zh_v3
    path: asr
    env:
      MEETING_WHISPER_MODEL: ${MEETING_WHISPER_MODEL:-}
    max_concurrency: 2 # each holds a whole file; the others queue

  - name: speaker_diarization_v1
    path: diarize

  - name: decision_point_extractor_v2
    path: decisions-model
    env:
      MEETING_LLM_URL: ${MEETING_LLM_URL:-}
      MEETING_LLM_MODEL: ${MEETING_LLM_MODEL:-}
      MEETING_LLM_KEY: ${MEETING_LLM_KEY:-}
    retry_count: 1
    attempt_timeout_ms: 840000 # two attempts still leave the backup its turn
    fallback: [{plugin: decision_rules_v1}]

  - name: decision_rules_v1
    path: decisions-rules

  - name: todo_classifier_v1
    path: todos

pipelines: [pipeline.yaml]
