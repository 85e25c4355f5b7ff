"""ScienceWorld sets school science experiments, which are played on the real simulator in a JVM."""
