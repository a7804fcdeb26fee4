# For the gateways of compose.yaml.
server: {host: 0.0.0.0, port: 8080}
data_dir: /var/lib/cordis/data
database: postgresql://cordis:${POSTGRES_PASSWORD}@postgres/cordis
auth:
  keys:
    - {name: admin, key: "${CORDIS_ADMIN_KEY}", admin: true}
cordis:
  registry: {type: redis, endpoints: ["redis://redis:6379"]}
plugins:
  - name: weather
    endpoint: http://weather:8000
    jwt_secret: ${WEATHER_SECRET}
