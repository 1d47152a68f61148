ARG PYTHON_IMAGE=python:3.13-slim
FROM ${PYTHON_IMAGE}
COPY app.py store.py /app/
CMD ["python3", "-u", "/app/app.py"]
