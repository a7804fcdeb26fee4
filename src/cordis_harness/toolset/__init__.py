"""Methods and pipelines as models see them: names, schemas and answers."""
