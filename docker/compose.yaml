# docker compose up -d                    a gateway on port 8080 that lands files in its volume
# docker compose --profile kafka up -d    also Kafka, and a gateway on port 8081 that writes to it
name: landfall

x-gateway: &gateway
  build:
    context: ..
    dockerfile: docker/Dockerfile
  restart: unless-stopped
  stop_grace_period: 60s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  landfall:
    <<: *gateway
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["gateway:/gateway"]

  landfall-kafka:
    <<: *gateway
    profiles: [kafka]
    ports: ["127.0.0.1:8081:8080"]
    volumes:
      - gateway-kafka:/gateway
      - ./landfall.kafka.json:/gateway/landfall.json:ro
    depends_on:
      kafka:
        condition: service_healthy

  # One broker with no login, for trying things out. It is not reachable from outside this project.
  kafka:
    profiles: [kafka]
    image: apache/kafka:4.0.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s

volumes:
  gateway:
  gateway-kafka:
  kafka:
