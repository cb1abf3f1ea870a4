# TensorFlow Serving, reading models straight from a bucket. This image has not been built or run.
# In a clone of tfio, after `make wheels`:
#
#   docker build -t serving-with-tfio -f examples/serving.Dockerfile .
#   docker run -p 8501:8501 -e AWS_ACCESS_KEY_ID -e AWS_SECRET_ACCESS_KEY -e AWS_REGION \
#       serving-with-tfio --rest_api_port=8501 --model_name=ranker \
#       --model_base_path=s3://bucket/ranker --file_system_poll_wait_seconds=60
#
# Every poll makes requests, and Serving's default is one poll a second.
# "File system scheme 's3' not implemented" means that `tfio run` did not reach the server.

# Serving's own image lacks the Python that tfio needs, so the server is copied out of it.
FROM python:3.12
COPY --from=tensorflow/serving:2.18.0 /usr/bin/tensorflow_model_server /usr/bin/
# Stop here if this build of the server does not export what tfio calls.
RUN nm -D /usr/bin/tensorflow_model_server | grep -w TF_RegisterFilesystemPlugin
COPY dist/tfio-*manylinux*_x86_64.whl /tmp/
RUN pip install "$(ls /tmp/tfio-*.whl)[s3]"
ENTRYPOINT ["tfio", "run", "--", "tensorflow_model_server"]
