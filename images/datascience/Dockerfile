# Python with the libraries that models reach for when they analyse data.
#
#   docker build -t sable-datascience images/datascience

FROM python:3.12-slim

RUN pip install --no-cache-dir --no-compile --only-binary :all: \
    matplotlib==3.11.2 \
    numpy==2.5.5 \
    openpyxl==3.1.5 \
    pandas==3.1.2 \
    pillow==13.0.0 \
    pyarrow==27.0.0 \
    scikit-learn==1.10.0 \
    scipy==1.18.1 \
    seaborn==0.13.2 \
    sympy==1.14.0 \
    # A sandbox's root is read-only, so a module with no byte code here would be
    # compiled again on every run. The base image has none for its own library.
    && python -m compileall -q -j0 -x '/tests?/' /usr/local/lib/python3.12 \
    && python -c 'import matplotlib.pyplot, openpyxl, pandas, PIL.Image, pyarrow, scipy, seaborn, sklearn, sympy'
