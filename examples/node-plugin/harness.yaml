# cordis test --command 'node main.mjs'
# cordis serve
# cordis call text.words text='今天天气很好' locale=zh
plugins:
  - name: words
    path: .
    command: [node, main.mjs]
