"""Run as a program: `prune` beside each of stock TensorFlow's savers, in the given folder."""

import os
import sys
import threading

import tensorflow as tf

import tfio


def prefixes(folder):
    return sorted(name[:-6] for name in os.listdir(folder) if name.endswith(".index"))


def history(folder):
    paths = tf.train.get_checkpoint_state(folder).all_model_checkpoint_paths
    return [os.path.basename(path) for path in paths]


def manager_in(folder, max_to_keep):
    weight = tf.Variable(0)
    return weight, tf.train.CheckpointManager(tf.train.Checkpoint(w=weight), folder, max_to_keep)


def a_manager_resumes(folder):
    weight, manager = manager_in(folder, None)
    for step in 1, 2, 3, 4, 5:
        weight.assign(step)
        manager.save()
    tfio.prune(folder, keep=2)
    assert prefixes(folder) == history(folder) == ["ckpt-4", "ckpt-5"]
    weight, resumed = manager_in(folder, 2)
    assert resumed.restore_or_initialize().endswith("ckpt-5") and weight == 5
    resumed.save()
    assert prefixes(folder) == history(folder) == ["ckpt-5", "ckpt-6"]


def a_manager_goes_on_saving(folder):
    weight, manager = manager_in(folder, None)
    manager.save()
    saver = threading.Thread(
        target=lambda: [(weight.assign_add(1), manager.save()) for _ in "x" * 20]
    )
    saver.start()
    while saver.is_alive():
        tfio.prune(folder, keep=2)
    manager.save()  # It names again what was pruned.
    tfio.prune(folder, keep=2)
    assert prefixes(folder) == history(folder) == ["ckpt-21", "ckpt-22"]
    assert len(os.listdir(folder)) == 5


def what_a_manager_preserved_stays(folder):
    checkpoint = tf.train.Checkpoint(w=tf.Variable(0))
    manager = tf.train.CheckpointManager(checkpoint, folder, 1, keep_checkpoint_every_n_hours=1e-12)
    for _ in "123":
        manager.save()
    assert tfio.prune(folder, keep=1).removed == ()
    assert prefixes(folder) == ["ckpt-1", "ckpt-2", "ckpt-3"]


def steps_stand_in_for_a_history(folder):
    checkpoint = tf.train.Checkpoint(w=tf.Variable(0))
    checkpoint.write(f"{folder}/best-1")
    for _ in range(11):
        checkpoint.save(f"{folder}/ckpt")
    tfio.prune(folder, keep=2)
    assert prefixes(folder) == ["best-1", "ckpt-10", "ckpt-11"]
    assert tf.train.latest_checkpoint(folder) == f"{folder}/ckpt-11"


def savers_of_tensorflow_1(top):
    v1 = tf.compat.v1
    for version, sharded, files in (1, False, 2), (1, True, 2), (2, True, 3):
        os.makedirs(folder := f"{top}/{version}-{sharded}")
        with tf.Graph().as_default(), v1.Session() as session:
            weight = v1.Variable(0, name="w")
            saver = v1.train.Saver(max_to_keep=9, write_version=version, sharded=sharded)
            for step in 1, 2, 3:
                session.run(weight.assign(step))
                saver.save(session, f"{folder}/model", step)
            assert tfio.prune(folder, keep=1).removed == (f"{folder}/model-1", f"{folder}/model-2")
            assert (len(os.listdir(folder)), len(history(folder))) == (files + 1, 1)
            session.run(weight.assign(0))
            saver.restore(session, tf.train.latest_checkpoint(folder))
            assert session.run(weight) == 3


if __name__ == "__main__":
    for check in (
        a_manager_resumes,
        a_manager_goes_on_saving,
        what_a_manager_preserved_stays,
        steps_stand_in_for_a_history,
        savers_of_tensorflow_1,
    ):
        check(f"{sys.argv[1]}/{check.__name__}")
