# The Java client.

JAVA_CLIENT := clients/java
JAVA_BENCH := bench/clients/java
JAVA_TOOLS := $(CURDIR)/.tools/clients/java
JAVA_DRIVER := $(JAVA_CLIENT)/src/test/java/forestall/testing/Driver.java
JAVA_SOURCES := $(JAVA_CLIENT)/pom.xml $(shell find $(JAVA_CLIENT)/src/main)
JAVA_INSTALLED := .tools/clients/java/installed

# A repository of its own keeps the package out of the user's. Short runs start sooner with one JIT.
JAVA_MAVEN_ENV := MAVEN_OPTS="$$MAVEN_OPTS -XX:TieredStopAtLevel=1 -XX:+UseSerialGC" \
    MAVEN_REPOSITORY='$(JAVA_TOOLS)/repository'
JAVA_MAVEN := $(JAVA_MAVEN_ENV) mvn --batch-mode --no-transfer-progress -Dmaven.repo.local='$(JAVA_TOOLS)/repository'
JAVA_COPY_JARS := org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies -DincludeScope=runtime

.PHONY: client-java-tools client-java-driver client-java-bench test-client-java test-client-java-package
.PHONY: bench-client-java bench-client-java-gets

test-clients: test-client-java test-client-java-package

client-java-tools:
	scripts/need javac default-jdk-headless
	scripts/need mvn maven

client-java-driver: .tools/clients/java/driver

test-client-java: client-java-bench clients-forestall ## The Java client's lints and tests
	FORESTALL='$(FORESTALL)' $(JAVA_MAVEN) -f $(JAVA_CLIENT) -Plint test

test-client-java-package: $(JAVA_INSTALLED) clients-forestall
	scripts/need shellcheck shellcheck
	shellcheck $(JAVA_CLIENT)/test-package
	$(JAVA_MAVEN_ENV) clients/with-example-servers '$(FORESTALL)' $(JAVA_CLIENT)/test-package

bench-client-java: client-java-bench clients-forestall ## Time the Java client's lookups beside Guava's
	FORESTALL='$(FORESTALL)' java -cp '$(JAVA_BENCH)/target/classes:$(JAVA_BENCH)/target/dependency/*' \
	    forestall.bench.Lookups $(ARGS)

bench-client-java-gets: client-java-bench clients-forestall ## 50,001 gets through the Java client, with and without its filter
	FORESTALL='$(FORESTALL)' java -cp '$(JAVA_BENCH)/target/classes:$(JAVA_BENCH)/target/dependency/*' \
	    forestall.bench.Gets $(ARGS)

client-java-bench: $(JAVA_INSTALLED)
	rm -rf $(JAVA_BENCH)/target/dependency
	$(JAVA_MAVEN) --quiet -f $(JAVA_BENCH) compile $(JAVA_COPY_JARS)

$(JAVA_INSTALLED): $(JAVA_SOURCES) | client-java-tools
	rm -rf '$(JAVA_TOOLS)/lib'
	$(JAVA_MAVEN) --quiet -f $(JAVA_CLIENT) -Dmaven.test.skip install $(JAVA_COPY_JARS) \
	    -DoutputDirectory='$(JAVA_TOOLS)/lib'
	cp $(JAVA_CLIENT)/target/forestall-client-*[0-9].jar '$(JAVA_TOOLS)/lib'
	touch $@

.tools/clients/java/driver: $(JAVA_INSTALLED) $(JAVA_DRIVER)
	javac -cp '$(JAVA_TOOLS)/lib/*' -d '$(JAVA_TOOLS)/classes' $(JAVA_DRIVER)
	printf '%s\n' '#!/bin/sh' 'here=$$(dirname "$$0")' \
	    'exec java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -cp "$$here/classes:$$here/lib/*" forestall.testing.Driver "$$@"' >$@
	chmod +x $@
