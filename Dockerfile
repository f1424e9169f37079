FROM python:3.11.13-slim-bookworm

ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore TEPID_HOME=/data
WORKDIR /src

# The libraries come first, so that a change to Tepid's code does not install them again.
# PyPI's torch brings CUDA with it, so the one image serves with or without a GPU.
COPY pyproject.toml requirements.lock ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > libraries.txt \
    && pip install -c requirements.lock -r libraries.txt

COPY . .
RUN pip install -c requirements.lock . \
    && useradd --uid 1000 --create-home tepid \
    && install -d -o tepid -g tepid /data /data/models /secrets

USER tepid
WORKDIR /home/tepid
EXPOSE 8000
CMD ["tepid", "api", "--host", "0.0.0.0", "--port", "8000"]
