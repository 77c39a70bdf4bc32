# yaml-language-server: $schema=../docs/config.schema.json
apiVersion: concertina.dev/v1
kind: Config
schedules:
  - name: nights
    groups: ["gpu*"]
    start: "0 20 * * *"
    end: "0 7 * * *"
    timeZone: Europe/Berlin
    maxSize: 0
    force: true
    forceAfter: 30m
floors:
  - groups: [general, spot]
    minNodes: 1
plugins:
  # Used when --expander names priority.
  - builtIn: priority
    settings:
      20: [spot]
      10: [".*"]
