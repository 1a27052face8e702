# The Spark job, which runs `analyze` on many machines.

SPARK_TOOLS := .tools/spark
SPARK_LOG := target/spark-bench.log

.PHONY: test-spark lint-spark bench-spark

test: test-spark

test-spark: lint-spark ## The Spark job on two executors, beside analyze
	scripts/need java default-jre-headless
	cargo build --locked -p forestall
	FORESTALL="$${CARGO_TARGET_DIR:-target}/debug/forestall" $(SPARK_TOOLS)/bin/pytest -q spark

lint-spark: $(SPARK_TOOLS)/installed
	$(SPARK_TOOLS)/bin/ruff check --no-cache spark
	$(SPARK_TOOLS)/bin/ruff format --no-cache --check spark
	cd spark && ../$(SPARK_TOOLS)/bin/mypy --cache-dir ../$(SPARK_TOOLS)/cache .

bench-spark: bench-binary $(SPARK_TOOLS)/installed ## The Spark job's CPU, shuffles and memory on 2 GB
	scripts/need java default-jre-headless
	scripts/need /usr/bin/time time
	$(BENCH_ANALYZE) log $(SPARK_LOG) --bytes 2000000000
	$(SPARK_TOOLS)/bin/python spark/bench.py $(SPARK_LOG) $(ARGS); status=$$?; rm $(SPARK_LOG); exit $$status

$(SPARK_TOOLS)/installed: mk/spark.mk
	python3 -c 'import ensurepip' || scripts/need /usr/share/doc/python3-venv python3-venv
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check \
	    'pyspark==4.3.0' 'mypy==2.5.0' 'ruff==0.17.8' 'pytest==9.*'
	touch $@
