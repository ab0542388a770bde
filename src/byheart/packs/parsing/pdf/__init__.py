"""Taking the words, drawings and annotations of a PDF page from PDFium."""
