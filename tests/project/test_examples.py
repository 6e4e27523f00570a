"""The example scripts that need no service."""

from pipelines import rows_in, save
from support import run_example, write


def test_find_test_rows(cli):
    texts = ["What is 2 + 2?", "Name a colour.", "", None, "what  is 2+2"]
    save("train/a.parquet", [{"text": text} for text in texts])
    write("test.csv", "id,text\n1,WHAT IS 2 2\n2,What is 2 + 2\n3,\n")
    printed = run_example("find_test_rows.py", "train", "test.csv", "out")
    assert printed == "found: 2 rows\nclean: 3 rows\n"
    assert [row["text"] for row in rows_in("out/clean")] == texts[1:4]
    found = {"text": texts[0], "__file_path": "train/a.parquet", "text_in_test": "WHAT IS 2 2"}
    assert rows_in("out/found")[0] == found
