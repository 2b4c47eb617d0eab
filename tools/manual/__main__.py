from pathlib import Path

from tools.manual import files

checkout = Path(__file__).parents[2]
for stale in checkout.glob("man/*.1"):
    stale.unlink()
for path, text in files().items():
    (checkout / path).write_text(text)
