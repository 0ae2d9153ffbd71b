# docker build -t stretto --build-arg EXTRAS=audio .
# docker run -p 127.0.0.1:8080:8080 -v stretto:/cache stretto serve -hf OWNER/REPOSITORY
ARG PYTHON=3.11

FROM python:${PYTHON}-bookworm AS build
ARG EXTRAS=
COPY . /source
RUN python -m venv /opt/stretto \
    && /opt/stretto/bin/pip install --no-cache-dir "/source${EXTRAS:+[$EXTRAS]}"

FROM python:${PYTHON}-slim-bookworm
RUN useradd --uid 10001 --create-home stretto && install -d -o stretto /cache
COPY --from=build /opt/stretto /opt/stretto
ENV PATH=/opt/stretto/bin:$PATH \
    STRETTO_CACHE=/cache/stretto \
    HF_HOME=/cache/huggingface \
    LLAMA_ARG_HOST=0.0.0.0 \
    LLAMA_ARG_PORT=8080
USER 10001
VOLUME /cache
EXPOSE 8080
# The first start may download and convert a model.
HEALTHCHECK --start-period=30m CMD ["python", "-c", \
    "import os, urllib.request as r; r.urlopen('http://127.0.0.1:%s/health' % os.environ['LLAMA_ARG_PORT'])"]
ENTRYPOINT ["stretto"]
CMD ["serve"]
