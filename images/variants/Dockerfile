# The tools of examples/variants: `make variants-image`.
FROM debian:bookworm-slim
# MultiQC's packages bring along a compiler, SciPy and SymPy. It uses none of these, and they would
# nearly double the image.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bcftools bowtie2 multiqc samtools \
    && rm -rf /var/lib/apt/lists/* /usr/include /usr/lib/gcc /usr/share/doc /usr/share/locale \
        /usr/share/unicode /usr/lib/python3/dist-packages/scipy /usr/lib/python3/dist-packages/sympy \
    && find /usr/lib -name '*.a' -delete
