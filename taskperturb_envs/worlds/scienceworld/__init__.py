"""ScienceWorld: school science experiments, played on the real simulator in a JVM."""
