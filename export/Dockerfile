# An image with the policy inside. The build context is the folder of versions:
#   docker build -f export/Dockerfile -t policy runs/pole/export
#   docker run --rm -p 127.0.0.1:8501:8501 -p 127.0.0.1:8500:8500 policy
ARG TAG=latest
FROM tensorflow/serving:${TAG}
COPY . /models/policy
ENV MODEL_NAME=policy
# As monitoring.config, which lies outside the build context. The image's entry point hands CMD to the server.
RUN echo 'prometheus_config { enable: true path: "/monitoring/prometheus/metrics" }' > /monitoring.config
CMD ["--monitoring_config_file=/monitoring.config"]
