# `raw` holds a visit's FITS files. serve.py adds it from a source, or `lw put` does.
defaults:
  image: quicklook:0.2.0
  timeout: 1h
  resources: {cpu: 1, memory: 1Gi}
  pod:
    spec:
      containers:
        - name: main  # so that all shards start at once, even in a small cluster
          resources:
            requests: {cpu: 100m, memory: 256Mi, ephemeral-storage: 1Gi}
            limits: {ephemeral-storage: 20Gi}

works:
  generate:
    depends: {raw: "*"}
    split: raw
    shards: 8
    run: [python, generate.py]
    code: [generate.py, tiling/]
    env: {PARTS: 4}  # as many as merge has values of PART
    outputs: [pieces/, ccds.json]
  merge:
    depends: {generate: [ccds.json, "pieces/${PART}/"]}
    matrix: {PART: [0, 1, 2, 3]}
    run: [python, merge.py]
    code: [merge.py, tiling/]
    outputs: [tiles/, ccds.json]
