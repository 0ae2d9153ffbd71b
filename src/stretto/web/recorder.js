// Sound from the microphone, as a file.

/** Browsers give a microphone only to pages from this machine or over HTTPS. */
export const canRecord = Boolean(navigator.mediaDevices && window.MediaRecorder);

/** Resolves to a function that ends the recording, and in turn resolves to its file. */
export async function startRecording() {
  const microphone = await navigator.mediaDevices.getUserMedia({ audio: true }).catch((error) => {
    throw new Error(`The microphone cannot be used: ${error.message || error.name}`);
  });
  const recorder = new MediaRecorder(microphone);
  const recorded = new Promise((resolve) => (recorder.ondataavailable = resolve));
  recorder.start();
  return async () => {
    recorder.stop();
    const { data } = await recorded;
    for (const track of microphone.getTracks()) track.stop();
    if (!data.size) throw new Error("Nothing was recorded.");
    return new File([data], "Recording", { type: data.type.split(";")[0] });
  };
}
