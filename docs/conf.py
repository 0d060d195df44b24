"""Builds the manual as a site: ``sphinx-build -W -c docs . build/site``.

The source is the repository's root, so that links work as they do on a code host.
"""

project = html_title = "batchify"
extensions = ["myst_parser"]
myst_heading_anchors = 3  # The anchors that a code host gives, so one link serves both.
nitpicky = True
smartquotes = False
root_doc = "docs/index"
include_patterns = ["docs/*.md", "examples/*.md", "benchmarks/results/*.md"]
exclude_patterns = [".*", "build"]

html_theme = "furo"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_show_copyright = html_show_sphinx = html_copy_source = False

SIDEBAR = {
    "Guide": [
        "Getting started <self>",
        "data",
        "loops",
        "derivatives",
        "accumulation",
        "varying-sizes",
        "scipy",
        "devices",
        "precision",
        "troubleshooting",
        "/examples/README",
    ],
    "Look up": ["reference", "functions", "limits", "from-jax"],
    "Background": [
        "performance-cpu",
        "performance-gpu",
        "/benchmarks/results/*",
        "architecture",
    ],
}


def add_sidebar(app, page, source):
    """Sphinx wants the contents on the first page, which must stay plain Markdown."""
    if page == root_doc:
        for caption, pages in SIDEBAR.items():
            options = [":hidden:", ":glob:", f":caption: {caption}"]
            source[0] += "\n".join(["", "```{toctree}", *options, *pages, "```", ""])


def setup(app):
    app.connect("source-read", add_sidebar)
