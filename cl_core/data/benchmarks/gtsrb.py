"""GTSRB (Stallkamp, Schlipsing, Salmen and Igel, 2011): 43 German traffic signs, cut from videos."""

import csv
import zipfile

from cl_core.data.benchmarks.downloading import Published, obtain
from cl_core.data.benchmarks.locating import locate
from cl_core.data.benchmarks.shuffling import in_fixed_shuffle
from cl_core.data.indexing.columns import tabulate
from cl_core.data.indexing.walking import walk
from cl_core.data.progress import Report
from cl_core.data.stores import FileStore
from cl_core.data.table import ImageTable

_FOLDER = "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370"
TRAINING_IMAGES = Published(f"{_FOLDER}/GTSRB_Final_Training_Images.zip", "md5:f33fd80ac59bff73c82d25ab499e03a3")
TEST_IMAGES = Published(f"{_FOLDER}/GTSRB_Final_Test_Images.zip", "md5:c7e4e6327067d32654124b0fe9e82185")
TEST_LABELS = Published(f"{_FOLDER}/GTSRB_Final_Test_GT.zip", "md5:fe31e9c9270bbcd7b84b7f21a9d9d9e5")


def read(report: Report) -> ImageTable:
    train = locate(TRAINING_IMAGES, "GTSRB", "Final_Training", None, report) / "Final_Training/Images"
    test = locate(TEST_IMAGES, "GTSRB", "Final_Test", None, report) / "Final_Test/Images"
    with zipfile.ZipFile(obtain(TEST_LABELS, None, report)) as archive:
        answers = csv.DictReader(archive.read("GT-final_test.csv").decode().splitlines(), delimiter=";")
    rows = [(f"{train}/{path}", path.partition("/")[0], "train") for path in walk(train).images]
    rows += [(f"{test}/{row['Filename']}", f"{int(row['ClassId']):05}", "test") for row in answers]
    paths, labels, splits = zip(*rows, strict=True)
    layout = "GTSRB with its official split"
    return in_fixed_shuffle(tabulate("gtsrb", FileStore(train, paths), paths, labels, splits, layout=layout))
