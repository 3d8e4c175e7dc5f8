"""`monitor.csv`, event files and pictures, after users and other programs have had their hands on them."""

import csv
import io
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from helpers import TESTS, cli, episodes_of, scalars_of, small
from matplotlib import font_manager
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

import tfq
from tfq.evaluation.curves import draw_curves
from tfq.runs.monitor import Monitor, read_monitor
from tfq.runs.resolve import resolve
from tfq.spaces.rollout import Episode
from tfq.training.callbacks.tensorboard import TensorBoardWriter

HEAD = '#{"t_start": 1798176074.25, "env_id": "Shop-v0", "format": 1}\nr,l,t\n'
ROWS = [[1234.5, 1700, 1.77], [-8.0, 8, 2.775], [0.125, 9, 2.775], [11.0, 11, 14.789]]
CLEAN = HEAD + "".join(f"{reward},{length},{seconds:.3f}\n" for reward, length, seconds in ROWS)


def through_spreadsheet(text, cell=str, **dialect):
    """Splits every line at its commas, the header's too, and pads them to one width."""
    rows, out = [line.split(",") for line in text.splitlines()], io.StringIO()
    rows[2:] = [list(map(cell, row)) for row in rows[2:]]
    csv.writer(out, **dialect).writerows(row + [""] * (5 - len(row)) for row in rows)
    return out.getvalue().encode()


SAVED_AGAIN = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "no last line end": lambda text: text.rstrip().encode(),
    "padded header": lambda text: text.replace("}", "},,").encode(),
    "quotes": through_spreadsheet,
    "all quoted": lambda text: through_spreadsheet(text, quoting=csv.QUOTE_ALL),
    "tabs in utf-16": lambda text: through_spreadsheet(text, delimiter="\t").decode().encode("utf-16"),
    "decimal commas": lambda text: through_spreadsheet(text, lambda cell: cell.replace(".", ","), delimiter=";"),
    "quoted decimal commas": lambda text: through_spreadsheet(text, lambda cell: cell.replace(".", ",")),
    "thousands": lambda text: through_spreadsheet(text, lambda cell: f"{float(cell):,.3f}"),
    "typeset": lambda text: text.replace("-8", "\u22128").replace("1234", "1\xa0234").encode(),
    "empty rows": lambda text: text.replace("\n", "\n,,\n \n").encode(),
    "capitals": lambda text: text.replace("r,l,t", "R, L, T").encode(),
    "title": lambda text: f"Läufe, März\n\n{text}".encode("cp1252"),
}


@pytest.mark.parametrize("form", SAVED_AGAIN)
def test_a_monitor_file_reads_and_resumes_the_same_however_it_was_saved(form):
    path, content = Path("monitor.csv"), SAVED_AGAIN[form](CLEAN)
    path.write_bytes(content)
    header, rows = read_monitor(path)
    assert (header["t_start"], header["env_id"], rows.tolist()) == (1798176074.25, "Shop-v0", ROWS)

    monitor = Monitor(path, "Shop-v0", episodes=3, seconds=2.7752)
    monitor.add([Episode(11.0, 11, 0, {})], 14.789)
    monitor.close()
    assert (path.read_text(), Path("monitor.old-1.csv").read_bytes()) == (CLEAN, content)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("-8.0", "n/a"), "line 4, r is 'n/a'"),
        (CLEAN.replace(",9,", ",,"), "line 5, l is empty"),
        (CLEAN.replace(",9,", ",9.5,"), "line 5, l is '9.5'"),
        (CLEAN.replace("0.125", "0,125"), "line 5, there are 4 cells"),
        (CLEAN.replace("0.125", '"0,125"'), "line 5, r is '0,125'"),
        (CLEAN.replace("0.125", '"0.125'), "line 5, the quotes"),
        (CLEAN.replace('"format"', "format"), "line 1, what follows # is not JSON"),
        (CLEAN.replace("r,l,t", "r,l,t,R"), "line 2 names the column r twice"),
        ("r;l;t\n1,234;5;6\n", "line 2, the comma of '1,234' may mark decimals or thousands"),
        ("reward,length\n1,2\n", "names the columns r, l and t"),
        ("\0\1\2\xff" * 99, "as a monitor file"),
    ],
)
def test_plot_names_the_file_the_line_and_the_cause(text, words):
    Path("monitor.csv").write_bytes(text.encode("latin-1"))
    result = cli("plot", "monitor.csv", "--out=a.png")
    assert (result.exit_code, "monitor.csv" in result.stderr, words in result.stderr) == (1, True, True), result.stderr


@pytest.mark.parametrize(
    ("text", "episodes", "seconds", "kept", "is_set_aside"),
    [
        (CLEAN, 3, 2.8, [0, 1, 2], False),
        (CLEAN, 2, 2.775, [0, 1], False),
        (CLEAN, 0, 0.0, [], False),
        (CLEAN + "5.0,5,1", 4, 15.0, [0, 1, 2, 3], False),
        (CLEAN + "5.0,", 4, 15.0, [0, 1, 2, 3], False),
        # An earlier sitting found the file missing, so it has fewer rows than the run has episodes.
        (CLEAN, 50, 2.8, [0, 1, 2], False),
        (HEAD + "".join(sorted(CLEAN.splitlines(True)[2:], reverse=True)), 1, 2.0, [0], False),
        (CLEAN.replace("-8.0", "n/a"), 3, 2.8, [0, 2], True),
        (CLEAN.replace("2.775", "3").replace("1.770", "2").replace("14.789", "15"), 3, 2.8, [0, 1, 2], True),
        ("my notes", 3, 2.8, [], True),
    ],
)
def test_a_resume_keeps_the_readable_rows_up_to_its_checkpoint(text, episodes, seconds, kept, is_set_aside):
    Path("monitor.csv").write_text(text)
    Path("monitor.old-1.csv").write_text("earlier")
    Monitor(Path("monitor.csv"), "Shop-v0", episodes, seconds).close()
    assert read_monitor(Path("monitor.csv")).rows[:, :2].tolist() == [ROWS[index][:2] for index in kept]
    assert [path.read_text() for path in sorted(Path().glob("*.old-*"))] == ["earlier", *[text] * is_set_aside]


def test_a_run_of_the_first_release_resumes_with_every_row_after_a_spreadsheet(pictures):
    run = Path(shutil.copytree(TESTS / "stored/format_1/a2c", "run"))
    before = episodes_of(run)
    (run / "monitor.csv").write_bytes(SAVED_AGAIN["decimal commas"]((run / "monitor.csv").read_text()))
    done = tfq.resume(run, steps=120)
    assert (episodes_of(run)[: len(before)], len(episodes_of(run))) == (before, done.episodes)
    assert (run / "export/2").is_dir()


def test_lost_logs_cost_warnings_and_no_export(caplog, pictures):
    run = tfq.train("a2c", "toys:Counter", **small("a2c")).path
    (run / "monitor.csv").unlink()
    (run / "monitor.csv").mkdir()
    shutil.rmtree(run / "tensorboard")
    (run / "tensorboard").write_text("mine")
    tfq.resume(run, steps=100)
    assert all(words in caplog.text for words in ("kept as monitor.old-1.csv", "will lack earlier points"))
    assert ((run / "export/2").is_dir(), (run / "tensorboard.old-1").read_text()) == (True, "mine")
    assert episodes_of(run)
    assert scalars_of(run)["rollout/ep_len_mean"][0][0] > 64


def test_a_log_that_cannot_be_opened_is_left_out(caplog):
    Path("file").touch()
    monitor, summaries = Monitor(Path("file/monitor.csv"), "x", 0, 0.0), summaries_at(0, {}, "file/tensorboard")
    monitor.add([Episode(1.0, 1, 1, {})], 1.0)
    summaries.add(1, {"x": 1.0})
    assert (monitor.sync(), *summaries.sync().values()) == (0, 0)
    assert caplog.text.count("goes on without this log") == 2


def summaries_at(step, sizes, folder="tensorboard"):
    return TensorBoardWriter(Path(folder), sizes, resolve({"algo": "a2c", "env": "x"}), step)


def points(reader):
    if isinstance(reader.Reload(), event_accumulator.EventAccumulator):
        return [(each.step, each.value) for each in reader.Scalars("x")]
    return [(each.step, each.tensor_proto.float_val[0]) for each in reader.Tensors("x")]


@pytest.mark.parametrize("loader", [event_accumulator, plugin_event_accumulator])
def test_an_open_tensorboard_forgets_what_a_resume_cut_off(loader):
    # The first release wrote no START.
    (first := Path("tensorboard/events.out.tfevents.00000.1.tfq")).parent.mkdir()
    with first.open("wb") as file:
        RecordWriter(file).write(Event(file_version="brain.Event:2").SerializeToString())
        for step in (10, 20, 21):
            oldest = {first.name: file.tell()}
            summary = Summary(value=[Summary.Value(tag="x", simple_value=1)])
            RecordWriter(file).write(Event(step=step, summary=summary).SerializeToString())
    reader = loader.EventAccumulator("tensorboard")
    assert points(reader) == [(10, 1), (20, 1), (21, 1)]

    def sitting(value, step, sizes, steps):
        summaries = summaries_at(step, sizes)
        for each in steps:
            sizes = summaries.sync()
            summaries.add(each, {"x": value})
        summaries.close()
        assert points(reader) == points(loader.EventAccumulator("tensorboard"))
        return sizes

    newer = sitting(2, 20, oldest, [30, 40])
    assert points(reader) == [(10, 1), (20, 1), (30, 2), (40, 2)]
    sitting(3, 30, newer, [35])
    assert points(reader) == [(10, 1), (20, 1), (30, 2), (35, 3)]
    sitting(4, 20, oldest, [25])
    assert points(reader) == [(10, 1), (20, 1), (25, 4)]
    sitting(5, 0, {}, [0, 5])
    assert points(reader) == [(0, 5), (5, 5)]


@pytest.fixture
def install_font(monkeypatch):
    """Starts with no fonts but Matplotlib's own. The one to install draws a triangle for each of its characters."""
    manager, installed = font_manager.fontManager, []
    monkeypatch.setattr(manager, "ttflist", [font for font in manager.ttflist if "mpl-data" in font.fname])
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: installed)

    def install(characters):
        pen, builder = TTGlyphPen(None), FontBuilder(1000)
        pen.moveTo((0, 0))
        pen.lineTo((450, 800))
        pen.lineTo((900, 0))
        pen.closePath()
        builder.setupGlyphOrder([".notdef", "triangle"])
        builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "triangle"))
        builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "triangle": pen.glyph()})
        builder.setupHorizontalMetrics({".notdef": (1000, 0), "triangle": (1000, 0)})
        builder.setupHorizontalHeader(ascent=800, descent=-200)
        builder.setupNameTable({"familyName": "Triangles", "styleName": "Regular", "psName": "Triangles"})
        builder.setupOS2()
        builder.setupPost()
        builder.save("triangles.ttf")
        installed.append(str(Path("triangles.ttf").absolute()))

    return install


def test_pictures_use_an_installed_font_that_has_the_glyphs_or_warn_once(install_font, caplog, pictures):
    Path("monitor.csv").write_text(CLEAN)
    flags = ["plot", "monitor.csv", "--title=温度", "--label=湿度", "--out=a.svg"]
    with warnings.catch_warnings(action="error", category=UserWarning):
        (line,) = cli(*flags).stderr.splitlines()
        assert line.startswith("Warning: No installed font has 度 温 湿")
        draw_curves(np.array(ROWS), "温度", Path("boxes.png"))

        install_font("温湿度")
        caplog.clear()
        assert cli(*flags).stderr == ""
        draw_curves(np.array(ROWS), "温度", Path("glyphs.png"))
    assert Path("a.svg").read_text().count('href="#Triangles-') == 4
    assert (caplog.text, Path("boxes.png").read_bytes() == Path("glyphs.png").read_bytes()) == ("", False)
