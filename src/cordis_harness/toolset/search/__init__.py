"""Finding tools by words and by meaning. Its libraries are imported when it is first used."""
