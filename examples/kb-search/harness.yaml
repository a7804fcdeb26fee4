plugins:
  - name: kb-search
    path: .
    env:
      KB_FOLDER: ${KB_FOLDER:-documents}
