FROM python:3.11-slim

COPY . /src
RUN pip install --no-cache-dir /src \
    && install -d -m 1777 /work

# Mount a folder on /work to keep the results, the features and the weights.
ENV HOME=/work SEFL_CACHE_DIR=/work/cache HF_HOME=/work/cache/huggingface USER=sefl
WORKDIR /work
USER 1000
ENTRYPOINT ["sefl-train"]
CMD ["experiment=demo"]
