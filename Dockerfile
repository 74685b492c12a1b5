FROM python:3.12-slim

# PyPI's torch would bring gigabytes of CUDA.
RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch==2.13.0
COPY . /src
RUN pip install --no-cache-dir "/src[bot]" \
    && useradd --uid 1000 --home-dir /data --create-home cqa

# bot.toml, the model and the bot's log live here. The token comes from CQA_SITE_TOKEN when the container starts.
USER 1000
WORKDIR /data
VOLUME /data
ENTRYPOINT ["cqa-bot"]
CMD ["run"]
