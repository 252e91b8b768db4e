# From the repository's root: docker build -f jobs/Dockerfile -t star-dist .
# This file has never been built.
FROM rayproject/ray:2.61.0-py312-cu128

WORKDIR /home/ray/star-dist
COPY --chown=ray:users pyproject.toml README.md ./
COPY --chown=ray:users star_dist star_dist
RUN pip install --no-cache-dir "ray[default,data,train,tune]==2.61.0" .
COPY --chown=ray:users jobs jobs
