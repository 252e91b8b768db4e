# The image of every node, for cluster.yaml and jobs/rayjob.yaml. Versions are resolved once, here.
# From the repository's root: docker build --platform linux/amd64 -f jobs/Dockerfile -t star-dist .
# This file has never been built.
FROM rayproject/ray:2.61.0-py312-cu128

# PyPI's torch is built for CUDA 13, which needs driver 580. This build matches the image and FAISS.
RUN pip install --no-cache-dir torch==2.11.0 --index-url https://download.pytorch.org/whl/cu128

WORKDIR /home/ray/star-dist
COPY --chown=ray:users pyproject.toml README.md ./
COPY --chown=ray:users star_dist star_dist
# Naming torch again makes a conflict fail the build. The autoscaler on AWS needs boto3.
RUN pip install --no-cache-dir "ray[default,data,train,tune]==2.61.0" torch==2.11.0+cu128 boto3 .
COPY --chown=ray:users jobs jobs
