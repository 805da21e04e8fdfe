# The tools of examples/variants: `make variants-image`.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bcftools bowtie2 multiqc samtools \
    && rm -rf /var/lib/apt/lists/*
