services:
  api:
    build:
      context: .
      args: [PYTHON_IMAGE]
    ports: ["8002:8000"]
    environment:
      ACCOUNTS_URL: ${ACCOUNTS_URL:?where the accounts service is}
      CHECK_OWNER: ${CHECK_OWNER:-yes}
    depends_on: [db]
  db:
    image: ${REDIS_IMAGE:-redis:7-alpine}
    volumes: [data:/data]

volumes:
  data:
