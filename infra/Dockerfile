# Goldline images for CPU and GPU machines. Build them from the repository's root:
#   docker build --file infra/Dockerfile --target cpu --tag goldline:cpu .
#   docker build --file infra/Dockerfile --target cuda --tag goldline:cuda .
FROM python:3.11-slim-bookworm AS base
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 \
    DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false RAY_USAGE_STATS_ENABLED=0 HF_HUB_DISABLE_TELEMETRY=1
RUN useradd --create-home goldline && install --directory --owner goldline /home/goldline/.cache
COPY pyproject.toml requirements.txt README.md /source/
COPY goldline /source/goldline
COPY flows /source/flows
COPY tasks /source/tasks
COPY schemas /source/schemas
COPY examples /source/examples
WORKDIR /home/goldline

FROM base AS cpu
RUN pip install --no-deps --constraint /source/requirements.txt --index-url https://download.pytorch.org/whl/cpu torch \
    && pip install --constraint /source/requirements.txt '/source[ray]'
USER goldline
CMD ["goldline", "--help"]

# The default torch wheel includes the CUDA libraries, and the host supplies the driver, so no CUDA base image is needed.
# The C compiler is for Triton, which torch.compile uses.
FROM base AS cuda
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN apt-get update && apt-get install --yes --no-install-recommends gcc g++ libc6-dev && rm -r /var/lib/apt/lists \
    && pip install --constraint /source/requirements.txt '/source[qlora]'
USER goldline
CMD ["goldline", "--help"]
