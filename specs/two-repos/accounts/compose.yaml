services:
  web:
    build:
      context: .
      args: [PYTHON_IMAGE]
    ports: ["8001:8000"]
    depends_on: [db]
  db:
    image: ${REDIS_IMAGE:-redis:7-alpine}
    volumes: [data:/data]

volumes:
  data:
