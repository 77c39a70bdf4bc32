apiVersion: concertina.dev/v1
kind: Config
plugins:
  - file: plugin.wasm
    settings:
      url: https://cloud.example/v1/pools
    grant:
      credential: {tokenFile: token}
      http:
        - {url: "https://cloud.example/v1/pools", methods: [GET], access: read}
        - {url: "https://cloud.example/v1/pools", methods: [PUT, DELETE], access: write}
