import pytest

from shapespace.core.errors import InputError
from shapespace.io.state_labels import read_state_labels


def read_labels_from_text(directory, text):
    path = directory / "labels.csv"
    path.write_text(text, encoding="utf-8")
    return read_state_labels(path)


def test_rows_with_a_blank_state_are_dropped(tmp_path):
    text = "\ufeffMovie;Track;Frame;State\n007;1;0;Rest\n007;1;1;\n007;1,0;2; rest \n007;2;0;NA\n"
    assert read_labels_from_text(tmp_path, text).to_dict("list") == {
        "movie": ["007"] * 3,
        "track": [1, 1, 2],
        "frame": [0, 2, 0],
        "state": ["Rest", "Rest", "NA"],
    }


def test_numeric_states_are_read_by_shape_id(tmp_path):
    labels = read_labels_from_text(tmp_path, "Shape ID,state\n4,1.0\n9,2\n")
    assert labels.to_dict("list") == {"shape_id": [4, 9], "state": ["1", "2"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frame,state\n1,a\n", "which shapes"),
        ("shape_id,state\n1,\n", "is empty"),
        ("shape_id,label\n1,a\n", "state"),
        ("track,frame,state\n1,0,a\n1,2.5,a\n", "row 3, column frame"),
    ],
)
def test_invalid_table_raises_with_file_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"labels\.csv.*{message}"):
        read_labels_from_text(tmp_path, text)
