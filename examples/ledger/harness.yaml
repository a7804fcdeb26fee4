plugins:
  - name: weather-forecast
    path: ../weather
  - name: ledger
    path: .
    env:
      ETH_RPC_URL: ${ETH_RPC_URL:-http://127.0.0.1:8545}
      ETH_ACCOUNT: ${ETH_ACCOUNT:-}
audit:
  anchor: {plugin: ledger, interval_s: 10}
