# TF Serving on a folder of versions, with labels:
#   MODEL_BASE=$PWD/models/policy docker compose -f export/compose.yaml up
services:
  policy:
    image: tensorflow/serving:${TAG:-latest}
    restart: unless-stopped
    ports:
      - "127.0.0.1:8500:8500"
      - "127.0.0.1:8501:8501"
    volumes:
      - "${MODEL_BASE:?Set MODEL_BASE to the absolute path of a folder of versions}:/models/policy:ro"
      # The folder and not the files: an editor replaces a file, and a mounted file would stay the old one.
      - ".:/config:ro"
    command:
      - --model_config_file=/config/models.config
      - --model_config_file_poll_wait_seconds=5
      - --allow_version_labels_for_unavailable_models=true
      - --monitoring_config_file=/config/monitoring.config
      # Batching is off, since one bad request would fail every request in its batch. See docs/reference/server.md.
      # - --enable_batching=true
      # - --batching_parameters_file=/config/batching.config
